"""`python -m tfscst.fit`, which is `tfscst fit`."""

from tfscst.cli.app import fit_main

if __name__ == "__main__":
    fit_main()
