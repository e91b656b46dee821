from maskmatch_cli.cli import main

main()
