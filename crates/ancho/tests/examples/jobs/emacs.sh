#!/bin/sh
# Compiles Lisp, runs it, talks to a program on a terminal, and saves a file.
echo '(defun factorial (n) (if (< n 2) 1 (* n (factorial (1- n)))))' >factorial.el
emacs --batch --quick --funcall batch-byte-compile factorial.el
emacs --batch --quick --load ./factorial.elc --visit result --eval '
(let ((child (start-process "echo" (current-buffer) "echo" (number-to-string (factorial 10)))))
  (set-process-sentinel child (function ignore))
  (while (accept-process-output child))
  (save-buffer))'
cat result
