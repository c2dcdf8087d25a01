# pycron answers through typer's completion, and files are offered when it has no answer.
# typer's own script would start pycron twice for each press of Tab.
function __pycron_ask
    set -l words (env _TYPER_COMPLETE_ARGS=(commandline -cp | string collect) \
        _TYPER_COMPLETE_FISH_ACTION=get-args _PYCRON_COMPLETE=complete_fish pycron 2>/dev/null)
    # In --flag=value, typer completes the value, and fish replaces the whole word.
    set -l flag (commandline -ct | string match -r -- '^--[^=]*=')
    set -g __pycron_found "$flag"$words
    test -n "$words"
end
complete -c pycron -n __pycron_ask -f -a '(string join \n -- $__pycron_found)'
