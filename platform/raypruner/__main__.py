from raypruner.cli import main

main()
