from treadle_servers.http import main

main()
