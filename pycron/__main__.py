from pycron.cli.app import main

main()
