"""`python -m kerasrl` is the `kerasrl` command."""

from kerasrl.cli.main import main

if __name__ == "__main__":
    raise SystemExit(main())
