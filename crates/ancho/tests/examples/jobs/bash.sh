#!/bin/sh
# Pipelines, process substitution, a coprocess, a named pipe and signals.
bash -eu <<'END'
total=0
while read -r n; do total=$((total + n)); done < <(seq 100)
echo "sum $total"
coproc UPPER { read -r word; echo "${word^^}"; read -r; }
echo quiet >&"${UPPER[1]}"
read -r word <&"${UPPER[0]}"
echo "$word"
mkfifo pipe
printf '%s\n' b c a >pipe &
sort pipe | tee sorted
trap 'echo signalled' USR1
kill -USR1 $$
diff sorted <(printf '%s\n' a b c) && echo same
END
