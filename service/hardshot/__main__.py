from hardshot.cli import main

main()
