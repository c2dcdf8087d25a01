# pycron answers through typer's completion, and files are offered when it has no answer.
# typer's own script would start pycron twice for each press of Tab.
function __pycron_ask
    set -g __pycron_found (env _TYPER_COMPLETE_ARGS=(commandline -cp | string collect) \
        _TYPER_COMPLETE_FISH_ACTION=get-args _PYCRON_COMPLETE=complete_fish pycron 2>/dev/null)
    test -n "$__pycron_found"
end
complete -c pycron -n __pycron_ask -f -a '(string join \n -- $__pycron_found)'
