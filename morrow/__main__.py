"""The entry point of `python -m morrow`."""

from morrow.cli import main

if __name__ == "__main__":
    main()
