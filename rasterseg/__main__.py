from rasterseg.cli.main import main

main()
