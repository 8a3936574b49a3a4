from rotaq.cli import main

main()
