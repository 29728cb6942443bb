from apportion._cli import main

main()
