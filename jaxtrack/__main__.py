from jaxtrack.cli import main

main()
