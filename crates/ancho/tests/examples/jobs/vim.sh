#!/bin/sh
# Edits a file, with a swap file, a backup and a filter through the shell.
printf '%s\n' '3 apple' '1 apple' '2 fig' >list
vim.tiny -u NONE -N -e -s -c 'set backup' -c '%s/apple/pear/' -c '%!sort' -c wq list </dev/null
cat list list~
ls -A
