from batchlens.views.previews import distinctive, where_they_part

THINGS = ["The house is old and grey.", "A dog barks all night.", "We left before the rain."]


def shown(texts, room=30):
    return distinctive([(text, "") for text in texts], room)


def test_each_task_of_a_mixture_keeps_a_word_of_its_prefix():
    tasks = ("translate English to German: ", "summarize this short article: ")
    texts = [task + thing for task in tasks for thing in THINGS]
    assert shown(texts) == [f"{w} …{t}" for w in ("translate", "summarize") for t in THINGS]
    assert shown(texts, room=80) == texts


def test_a_speaker_is_left_out_and_a_common_word_is_not():
    assert shown([f"User: {thing}" for thing in THINGS]) == [f"…{thing}" for thing in THINGS]
    assert shown(texts := [f"Now {thing}" for thing in THINGS]) == texts


def test_only_neighbours_with_one_prompt_show_their_answers():
    rows = [("Why?", "Because."), ("Why?", "No idea."), ("How?", "So."), ("Why?", "Well.")]
    assert distinctive(rows, 30) == ["Why? → Because.", "Why? → No idea.", "How?", "Why?"]


def test_answers_lose_their_shared_start_only_if_they_do_not_fit():
    def shown(room, *texts):
        return where_they_part([(text, "") for text in texts], room)

    sums = "The sum of the two is 4.", "The sum of the two is 5."
    assert shown(24, *sums) == list(sums)
    assert shown(12, *sums) == ["…two is 4.", "…two is 5."]
    assert shown(9, "<think>Add them.", "<think>Hm, 4.") == ["…Add them.", "…Hm, 4."]
