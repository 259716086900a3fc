#!/bin/sh
# Loops, globs, a here-document, a background job and command substitution.
cat >job.csh <<'END'
@ total = 0
foreach n (`seq 10`)
    @ total += $n
    echo $n >part.$n
end
echo "sum $total"
(sort -n part.* >all &) >/dev/null
while (`cat all |& wc -l` != 10)
    sleep 0.1
end
cat all - <<DONE
${total}!
DONE
END
tcsh -f job.csh
