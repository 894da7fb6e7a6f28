from carp.cli import main

main()
