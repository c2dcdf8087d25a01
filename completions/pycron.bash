# pycron answers through typer's completion, and files are offered when it has no answer.
# typer's own script would expand a job's name, and put it on the line unquoted.
_pycron() {
    local IFS=$'\n' word
    COMPREPLY=()
    while read -r word; do
        [[ $word ]] && COMPREPLY+=("$(printf %q "$word")")
    done < <(env COMP_WORDS="${COMP_WORDS[*]}" COMP_CWORD="$COMP_CWORD" \
        _PYCRON_COMPLETE=complete_bash pycron 2>/dev/null)
}
complete -o default -F _pycron pycron
