"""The app's state and logic, which do not depend on any widget."""
