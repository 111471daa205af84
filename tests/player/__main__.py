from tests.player.player import main

main()
