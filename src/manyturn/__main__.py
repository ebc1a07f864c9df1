from manyturn.cli import main

main()
