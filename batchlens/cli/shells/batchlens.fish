# Tab completion for batchlens, from `batchlens completion fish`.

# The tables go here.

# Prints what fits at the cursor, and succeeds if a path does too.
function _batchlens
    set -l words (commandline --current-process --tokenize --cut-at-cursor)
    set -l current (commandline --current-token --cut-at-cursor)
    set -e words[1]
    set -l first (count $words)
    set -l command browse
    set -l place 0
    set -l offers
    set -l kind
    set -l many
    set -l taken
    set -l stem ''

    _batchlens_commands
    if contains -- "$words[1]" (string replace --regex '\t.*' '' $offers)
        set command $words[1]
        set -e words[1]
    end
    for word in $words
        if string match --quiet --regex -- '^-.' $word
            set kind
            set many
            set taken
            _batchlens_value "$command:$word"
        else if test -n "$many"
            set taken yes
        else if test -n "$kind"
            set kind
        else
            set place (math $place + 1)
        end
    end

    if string match --quiet -- '--*=*' "$current"
        set -l parts (string split --max 1 -- = $current)
        set kind text
        set taken
        _batchlens_value "$command:$parts[1]"
        set stem "$parts[1]="
    else if string match --quiet -- '-*' "$current"
        set kind
    else if test -z "$kind"
        _batchlens_value "$command:@$place"
    end
    switch "$kind"
        case ''
            _batchlens_flags $command
        case list
            set -l listed (string match --regex -- '.*,' "$current")
            and set stem $listed
        case words keys
        case '*'
            set offers
    end
    if test -n "$taken" -a -n "$kind"
        # As in `--idx 3 9 data/train`.
        string match --quiet --regex -- "^"(string escape --style=regex -- "$current") $stem$offers
        or _batchlens_value "$command:@*"
    end

    if test $first -eq 0; and not string match --quiet -- '-*' "$current"
        _batchlens_commands
    end
    string join -- \n $stem$offers
    if test "$kind" = folders
        __fish_complete_directories "$current" ''
    end
    test "$kind" = paths
end

complete --command batchlens --erase
complete --command batchlens --no-files --arguments '(_batchlens)'
complete --command batchlens --force-files --condition '_batchlens >/dev/null'
