# Generated from the CLI by `make reference`.
_pycron() {
    local word=${COMP_WORDS[COMP_CWORD]} command=${COMP_WORDS[1]} words=
    if ((COMP_CWORD == 1)); then
        words='check run ls logs status edit next simulate doctor notify-test convert why show ps events stats health nodes web trigger submit rerun backfill pause resume kill ack reload stop service install-shims compat --help --version'
    elif [[ $word == -* ]]; then
        case $command in
            check) words='--strict --compare --from --tz --system --dialect --json --help' ;;
            run) words='--system --tz --dialect --timeout --overlap -o --option --max-parallel --max-tasks --grace --keep-env --state-dir --keep --keep-failures --max-journal-size --log-format --passthrough -q --quiet --debug --notify --notify-command --heartbeat --metrics --web --web-path --read-only --redis --cluster --node --tags --accept-tasks --shard --help' ;;
            ls) words='-w --watch --names --tz --system --dialect --state-dir --redis --cluster --json --help' ;;
            logs) words='-n --count -f --follow --since --until --failed --run --grep --raw --state-dir --redis --cluster --json --help' ;;
            status) words='--since --state-dir --redis --cluster --json --help' ;;
            edit) words='--system --tz --dialect --state-dir --help' ;;
            next) words='-n --count --from --until --file --name --tz --system --dialect --json --help' ;;
            simulate) words='--for --from --duration --fail --max-parallel -o --option --tz --system --dialect --state-dir --json --help' ;;
            doctor) words='--tz --system --dialect --state-dir --redis --cluster --json --help' ;;
            notify-test) words='--file --notify --notify-command --system --dialect --state-dir --json --help' ;;
            convert) words='--system --help' ;;
            why) words='--at --state-dir --redis --cluster --json --help' ;;
            show) words='--state-dir --redis --cluster --json --help' ;;
            ps) words='--state-dir --redis --cluster --json --help' ;;
            events) words='-n --count -f --follow --since --until --state-dir --redis --cluster --json --help' ;;
            stats) words='--since --until --state-dir --redis --cluster --json --help' ;;
            health) words='--failures --overdue --state-dir --redis --cluster --json --help' ;;
            nodes) words='--all --state-dir --redis --cluster --json --help' ;;
            web) words='--link --web-path --read-only --state-dir --redis --cluster --help' ;;
            trigger) words='--wait --file --tz --system --dialect --state-dir --redis --cluster --json --help' ;;
            submit) words='--batch --wait --priority --at --in --timeout --retries --retry-delay --lock -o --option --tz --state-dir --redis --cluster --json --help' ;;
            rerun) words='--only --wait --state-dir --redis --cluster --json --help' ;;
            backfill) words='--from --until --redo --parallel --dry-run --wait --state-dir --redis --cluster --json --help' ;;
            pause) words='--all --for --state-dir --redis --cluster --json --help' ;;
            resume) words='--all --state-dir --redis --cluster --json --help' ;;
            kill) words='--state-dir --redis --cluster --json --help' ;;
            ack) words='--scheduler --for --state-dir --redis --cluster --json --help' ;;
            reload) words='--state-dir --json --help' ;;
            stop) words='--now --max-wait --state-dir --help' ;;
            service) words='--user --print --force --system --tz --dialect --state-dir --help' ;;
            install-shims) words='--force --crond --help' ;;
            compat) words=' --help' ;;
        esac
    else
        case ${COMP_WORDS[COMP_CWORD - 1]} in
            --log-format) words='text json logfmt' ;;
            --overlap) words='allow skip queue replace' ;;
            --dialect) words='debian cronie busybox supercronic' ;;
            --compare) words='debian cronie busybox supercronic' ;;
            --crond) words='busybox cronie' ;;
            --batch|--file|--state-dir) compopt -o default; return ;;
            --at|--cluster|--count|--duration|--fail|--failures|--for|--from|--grace|--grep|--heartbeat|--in|--keep|--keep-failures|--lock|--max-journal-size|--max-parallel|--max-tasks|--max-wait|--metrics|--name|--node|--notify|--notify-command|--option|--overdue|--parallel|--priority|--redis|--retries|--retry-delay|--run|--shard|--since|--tags|--timeout|--tz|--until|--web|--web-path|-n|-o) return ;;
            *) case $command in
                logs|notify-test|why|show|events|stats|trigger|backfill|pause|resume|kill|ack)
                    # Not compgen -W, which would expand whatever a name holds.
                    local name
                    while IFS= read -r name; do
                        [[ $name == "$word"* ]] &&
                            COMPREPLY+=("$(printf %q "$name")")
                    done < <(pycron ls --names 2>/dev/null)
                    return ;;
                check|run|ls|edit|simulate|doctor|convert|submit|service|install-shims) compopt -o default; return ;;
                compat) words='cron crond crontab supercronic' ;;
            esac ;;
        esac
    fi
    COMPREPLY=($(compgen -W "$words" -- "$word"))
}
complete -F _pycron pycron
