"""`python -m tfscst`, which is `tfscst`."""

from tfscst.cli.app import main

if __name__ == "__main__":
    main()
