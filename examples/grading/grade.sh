#!/bin/bash
# Usage: grade.sh SUBMISSIONS TESTS WORK GRADES SECONDS
# Grades a class with no protection of its own. The four folders are absolute paths.
set -euo pipefail
shopt -s nullglob
export LC_ALL=C
submissions=$1 tests=$2 work=$3 grades=$4 seconds=$5

passes() {
    timeout --signal KILL "$seconds" ocamlrun main.byte <"$tests/$1.in" >"$1.out" &&
        cmp --silent "$1.out" "$tests/$1.out"
} 2>/dev/null

grade() {
    local input name passed=0 count=0
    if ! { cp "$submissions/$1/main.ml" . &&
        TMPDIR=$PWD ocamlc -I +unix unix.cma main.ml -o main.byte; } >compiler.log 2>&1; then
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
