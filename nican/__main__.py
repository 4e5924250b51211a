"""The `nican` command."""

from nican.base.startup import hurry


def main() -> None:
    hurry()
    from nican.cli import main

    main.main()


if __name__ == "__main__":
    main()
