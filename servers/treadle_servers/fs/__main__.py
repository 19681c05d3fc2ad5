from treadle_servers.fs import main

main()
