from sandlatch.cli import main

main()
