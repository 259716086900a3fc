#!/bin/sh
# Turns PostScript into PDF, and that into text and pixels.
echo '/Times-Roman 24 selectfont 72 700 moveto (Typeset) show showpage' >page.ps
ps2pdf page.ps
gs -q -sDEVICE=txtwrite -o - page.pdf
gs -q -sDEVICE=pgmraw -r72 -o page.pgm page.pdf
cksum page.pgm
