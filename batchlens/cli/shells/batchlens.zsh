#compdef batchlens
# Tab completion for batchlens, from `batchlens completion zsh`.

# The tables go here.

_batchlens() {
    local command=browse first=2 place=0 kind= many= taken= word before=$compstate[nmatches]
    local -a offers expl
    _batchlens_commands
    if [[ $CURRENT -gt 2 && -n ${offers[(r)${(b)words[2]}:*]} ]]; then
        command=$words[2] first=3
    fi
    for word in "${(@)words[first,CURRENT-1]}"; do
        if [[ $word == -?* ]]; then
            kind= many= taken=
            _batchlens_value "${command}:$word"
        elif [[ -n $many ]]; then
            taken=yes
        elif [[ -n $kind ]]; then
            kind=
        else
            place=$((place + 1))
        fi
    done

    if [[ $PREFIX == --*=* ]]; then
        kind=text taken=
        _batchlens_value "${command}:${PREFIX%%=*}"
        compset -P 1 '*='
    elif [[ $PREFIX == -* ]]; then
        kind=
    elif [[ -z $kind ]]; then
        _batchlens_value "${command}:@$place"
    fi
    case $kind in
        '') _batchlens_flags $command && _describe -t flags flag offers ;;
        words) _wanted values expl value compadd -a offers ;;
        keys) _wanted values expl value compadd -S '' -a offers ;;
        list) compset -P '*,'; _wanted values expl value compadd -a offers ;;
    esac
    if [[ -n $taken && -n $kind ]] && (( compstate[nmatches] == before )); then
        _batchlens_value "${command}:@*"  # As in `--idx 3 9 data/train`.
    fi

    if [[ $CURRENT -eq 2 && $words[2] != -* ]]; then
        _batchlens_commands
        _describe -t commands command offers
    fi
    case $kind in
        paths) _files ;;
        folders) _files -/ ;;
    esac
    (( compstate[nmatches] > before ))
}

if [[ $zsh_eval_context[-1] == loadautofunc ]]; then  # This file is _batchlens, on $fpath.
    _batchlens "$@"
else
    (( $+functions[compdef] )) || { autoload -Uz compinit && compinit }
    compdef _batchlens batchlens
fi
