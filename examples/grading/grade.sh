#!/bin/bash
# Usage: grade.sh SUBMISSIONS TESTS WORK GRADES SECONDS [ANCHO]
# Grades a class. The four folders are absolute paths. Without ANCHO it has no protection of its own.
set -euo pipefail
shopt -s nullglob
export LC_ALL=C
submissions=$1 tests=$2 work=$3 grades=$4 seconds=$5 ancho=${6-}

refuse() {
    echo "grade.sh: $1" >&2
    exit 1
}

# A mistake here would fail every student.
[[ $seconds =~ ^[0-9]+(\.[0-9]+)?$ && $seconds == *[1-9]* ]] ||
    refuse "the time limit is not a positive number: $seconds"
for input in "$tests"/*.in; do
    [ -f "${input%.in}.out" ] || refuse "there is no .out file for ${input##*/}"
done

if [ -n "$ancho" ]; then
    compiling=("$ancho" run -w . --env TMPDIR --timeout 1m --memory 1G --)
    testing=("$ancho" run -r main.byte --timeout "${seconds}s" --processes 16 --memory 256M --)
    # If ancho cannot run here, that is no student's fault.
    "$ancho" run -- true
else
    compiling=()
    testing=(timeout --signal KILL "$seconds")
fi

passes() {
    "${testing[@]}" ocamlrun main.byte <"$tests/$1.in" >"$1.out" &&
        cmp --silent "$1.out" "$tests/$1.out"
} 2>/dev/null

grade() {
    local input name passed=0 count=0
    if ! { cp --no-dereference "$submissions/$1/main.ml" . &&
        TMPDIR=$PWD "${compiling[@]}" ocamlc -I +unix unix.cma main.ml -o main.byte; } >compiler.log 2>&1; then
        echo "does not compile"
        return
    fi
    for input in "$tests"/*.in; do
        name=${input##*/}
        name=${name%.in}
        count=$((count + 1))
        if passes "$name"; then
            passed=$((passed + 1))
            echo "$name: passed"
        else
            echo "$name: failed"
        fi
    done
    echo "$passed of $count"
}

for folder in "$submissions"/*/; do
    student=${folder%/}
    student=${student##*/}
    mkdir "$work/$student"
    cd "$work/$student"
    grade "$student" >>"$grades/$student"
done
