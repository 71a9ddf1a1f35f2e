from firstfault_probe.spares.supervisor import main

main()
