from firstfault_agent.command import main

main()
