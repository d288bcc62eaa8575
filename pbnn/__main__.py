from pbnn._cli import main

main()
