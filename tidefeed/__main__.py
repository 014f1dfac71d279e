from tidefeed.cli.main import main

main()
