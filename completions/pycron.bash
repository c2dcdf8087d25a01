# pycron answers through typer's completion, and files are offered when it has no answer.
# typer's own script for bash would put a job's name on the line unquoted, and would take the parts
# of --at=03:00 for several words. Its form for fish takes the whole line, and gives a word on each
# line of its answer, perhaps with a tab and a description.
_pycron() {
    local typed=${COMP_LINE:0:COMP_POINT} word description
    local last=${typed##* }
    COMPREPLY=()
    while IFS=$'\t' read -r word description; do
        [[ $last == *:* ]] && word=${word#"${last%:*}:"}  # bash replaces only what follows a colon
        [[ $word ]] && COMPREPLY+=("$(printf %q "$word")")
    done < <(env _TYPER_COMPLETE_ARGS="$typed" \
        _TYPER_COMPLETE_FISH_ACTION=get-args _PYCRON_COMPLETE=complete_fish pycron 2>/dev/null)
}
complete -o default -F _pycron pycron
