from nican.cli.main import main

main()
