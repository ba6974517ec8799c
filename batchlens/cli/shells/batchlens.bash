# Tab completion for batchlens, from `batchlens completion bash`.

# The tables go here.

# bash cuts words at = and :, so this joins the parts that touch on the line.
_batchlens_words() {
    local rest=${COMP_LINE:0:COMP_POINT} part gap
    for part in "${COMP_WORDS[@]:0:COMP_CWORD+1}"; do
        gap=${rest%%[![:space:]]*}
        rest=${rest:${#gap}}
        part=${rest:0:${#part}}
        rest=${rest:${#part}}
        if [[ $gap || ${#words[@]} -eq 0 ]]; then
            words+=("$part")
        else
            words[${#words[@]}-1]+=$part
        fi
    done
}

_batchlens_offer() {
    local offer
    for offer in ${offers[@]+"${offers[@]}"}; do
        [[ $offer == "$1"* ]] && COMPREPLY+=("${2-}$offer")
    done
}

_batchlens() {
    local words=() offers=() command=browse first=1 place=0 kind= many= taken= word
    COMPREPLY=()
    _batchlens_words
    local last=$((${#words[@]} - 1))
    local current=${words[last]}
    # With no reply, readline completes paths itself, and gets quotes, ~ and $HOME right.
    [[ ${words[last - 1]} == *[\<\>] || $current == *[\<\>]* ]] && return

    _batchlens_commands
    if [[ $last -gt 1 && " ${offers[*]} " == *" ${words[1]} "* ]]; then
        command=${words[1]} first=2
    fi
    for word in "${words[@]:first:last-first}"; do
        if [[ $word == -?* ]]; then
            kind= many= taken=
            _batchlens_value "$command:$word"
        elif [[ $many ]]; then
            taken=yes
        elif [[ $kind ]]; then
            kind=
        else
            place=$((place + 1))
        fi
    done

    if [[ $current == --*=* ]]; then
        kind=text taken=
        _batchlens_value "$command:${current%%=*}"
        current=${current#*=}
    elif [[ $current == -* ]]; then
        kind=
    elif [[ ! $kind ]]; then
        _batchlens_value "$command:@$place"
    fi
    case $kind in
        '') _batchlens_flags "$command" && _batchlens_offer "$current" ;;
        words | keys) _batchlens_offer "$current" ;;
        list) _batchlens_offer "${current##*,}" "${current%"${current##*,}"}" ;;
    esac
    if [[ $taken && $kind && ${#COMPREPLY[@]} -eq 0 ]]; then  # As in `--idx 3 9 data/train`.
        _batchlens_value "$command:@*"
    fi

    if [[ $last -eq 1 && ${words[1]} != -* ]]; then
        _batchlens_commands
        _batchlens_offer "$current"
        [[ ${#COMPREPLY[@]} -eq 0 ]] && return
        while IFS= read -r word; do
            COMPREPLY+=("$word")
            compopt -o filenames 2>/dev/null
        done < <(compgen -f -- "$current")
    fi
    # The bash of macOS has no compopt, and so offers paths wherever nothing else fits.
    case $kind in
        paths) ;;
        folders) compopt +o default -o dirnames 2>/dev/null ;;
        keys)
            if [[ $current != *=* ]]; then
                compopt +o default -o nospace 2>/dev/null
            else
                COMPREPLY=()
                compopt +o default 2>/dev/null
            fi ;;
        *) compopt +o default 2>/dev/null ;;
    esac
    return 0
}

complete -o default -F _batchlens batchlens
