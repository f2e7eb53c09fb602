{# Lets the workgroups of one launch pass notes to each other, on the atomic binding `board`, which starts as zeros.
   Import it `with context`. A workgroup has THREADS // LANES lines side by side, and its slot has a note for each.
   READERS lanes of a line collect up to NOTES notes each.

   WebGPU does not promise that two workgroups ever run together, so none waits for long. `collect` names a slot that is
   still empty, and the caller does that slot's work itself. The same code gives the same bits, whoever runs it. #}
{% set COLUMNS = THREADS // LANES %}
{# So many notes mean a team that fills the GPU. Its workgroups start together, and have few registers left. #}
{% set CROWDED = NOTES > 8 %}

{% macro joined(items) %}{% set half = items | length // 2 %}
{{- "join(%s, %s)" % (joined(items[:half]), joined(items[half:])) if half else items[0] -}}
{% endmacro %}

{# Joins the first `count` of each line's `parts`, into the first. More than four at once would cost registers. #}
{% macro join_parts(count) %}
  {% set sizes = [count] + (256, 64, 16, 4, 1) | select("lt", count) | list %}
  {% for size in sizes[:-1] %}
    {% set left = sizes[loop.index] %}
    workgroupBarrier();
    if (lane < {{ left * COLUMNS }}u) {
    {% set items = [] %}
    {% for i in range(0, size - size % left, left) %}{% set _ = items.append("parts[lane + %du]" % (i * COLUMNS)) %}{% endfor %}
        var note = {{ joined(items) }};
    {% if size % left %}
        if (lane < {{ size % left * COLUMNS }}u) { note = join(note, parts[lane + {{ (size - size % left) * COLUMNS }}u]); }
    {% endif %}
        parts[lane] = note;
    }
  {% endfor %}
{% endmacro %}

{# A note is an i32, an f32 or a vector of f32. The kernel defines `join` of two, which `neutral` leaves as they are. #}
{% macro notes_of(type, neutral, gated=true) %}
{% set size = 1 if type == "f32" else 2 if type == "i32" else type[3] | int %}
const DONE = 0xffffffffu;
alias Note = {{ type }};
alias Words = {{ "vec%d<u32>" % size if size > 1 else "u32" }};
var<private> patience: u32 = 128u;
var<workgroup> parts: array<Note, WORKGROUP>;
var<workgroup> lacking: atomic<u32>;
var<workgroup> wanted: u32;

// No word of a posted note is 0, so it needs no flag and no ordering.
{% if type == "i32" %}
fn words_of(note: Note) -> Words { return vec2(bitcast<u32>(note) >> 16u, bitcast<u32>(note) & 0xffffu) + 1u; }
fn note_of(words: Words) -> Note { return bitcast<i32>(((words.x - 1u) << 16u) | (words.y - 1u)); }
{% else %}
fn words_of(note: Note) -> Words { return max(~bitcast<Words>(note), Words(1u)); }  // a NaN stays one
fn note_of(words: Words) -> Note { return bitcast<Note>(~words); }
{% endif %}

// The first lane of each line gets the join of all its lanes' notes. Every invocation must call this.
fn gather(own: Note, lane: u32) -> Note {
    parts[lane] = own;
{{ join_parts(LANES) }}
    return parts[lane];
}

fn post(slot: u32, lane: u32, note: Note) {
    if (lane >= {{ COLUMNS }}u) { return; }
    let words = words_of(note);
{% for i in range(size) %}
    store_board(({{ i }}u * params.groups + slot) * {{ COLUMNS }}u + lane, bitcast<i32>(words{{ "[%d]" % i if size > 1 else "" }}));
{% endfor %}
}

fn look(at: u32) -> Words {
    return Words({% for i in range(size) %}bitcast<u32>(load_board({{ i * COLUMNS }}u * params.groups + at)), {% endfor %});
}

// Gives DONE, after which `collected` is the join of the `count` slots from `first` on. Or it gives which of them is
// empty: the choice follows `salt`, so that workgroups help with different ones. Every invocation must call this.
fn collect(first: u32, count: u32, salt: u32, lane: u32) -> u32 {
    if (lane == 0u) {
        atomicStore(&lacking, 0u);
{% if gated and not CROWDED %}
        // Many readers that ask again and again would clog the cache, so one waits for the slot that starts last.
        while (count > 8u && patience > 0u && load_board((first + count - 1u) * {{ COLUMNS }}u) == 0) { patience -= 1u; }
{% endif %}
    }
    workgroupBarrier();
    if (lane < {{ READERS * COLUMNS }}u) {
        var note: Note;
{% for batch in range(NOTES) | batch(5 if CROWDED else NOTES) %}
  {% set items = [] if loop.first else ["note"] %}
  {% for n in batch %}
    {% set _ = items.append("note_of(words%d)" % n) %}
        var words{{ n }} = select(words_of({{ neutral }}), Words(), lane + {{ n * READERS * COLUMNS }}u < count * {{ COLUMNS }}u);
  {% endfor %}
        loop {
            var empty = DONE;
  {% for n in batch %}
            if (any(words{{ n }} == Words())) { words{{ n }} = look((first + {{ n * READERS }}u) * {{ COLUMNS }}u + lane); }
  {% endfor %}
  {% for n in batch %}
            if (any(words{{ n }} == Words())) { empty = lane / {{ COLUMNS }}u + {{ n * READERS }}u; }
  {% endfor %}
            if (empty == DONE) { break; }
            if (patience == 0u) {
                atomicMax(&lacking, (empty + salt * 40503u % count) % count + 1u);
                break;
            }
            patience -= 1u;
        }
        note = {{ joined(items) }};
{% endfor %}
        parts[lane] = note;
    }
{{ join_parts(READERS) if READERS > 1 else "    workgroupBarrier();" }}
    if (lane == 0u) { wanted = atomicLoad(&lacking); }
    let found = workgroupUniformLoad(&wanted);
    if (found == 0u) { return DONE; }
    patience = 0u;
    return (found - 1u + count - salt * 40503u % count) % count;
}

fn collected(lane: u32) -> Note { return parts[lane % {{ COLUMNS }}u]; }

// What a workgroup does after `task`: a missing slot's work, or its `own` again, as only that is to be stored.
fn next_task(own: u32, task: u32, missing: u32) -> u32 {
    return select(missing, select(own, DONE, task == own), missing == DONE);
}
{% endmacro %}
