from snn_tsa.cli import main

main()
