# shellcheck shell=bash
_freeflow() { mapfile -t COMPREPLY < <("$1" complete "${COMP_WORDS[@]:1:COMP_CWORD}"); }
complete -o default -F _freeflow freeflow
