# What a YAML 1.1 reader and a 1.2 reader see differently.
apiVersion: example.com/v1
kind: Quirks
metadata:
  name: quirks
spec:
  numbers: [0755, 0o755, 0x1F, -0b11, 1_000, 089, +1, 1e3, 2.0, 1.5, .5, 5., 1e-7, 1e30, 9007199254740993]
  booleans: [y, N, yes, No, on, OFF, true]
  nulls: [~, null, Null, !!null ""]
  bare text: [1.2.3, 1:30, 2001-01-01, 2001-12-14T21:59:43.10Z, ., +, -inf, +nan, 0x, 1e, _1, 1e999, =, yEs, 10m]
  quoted text: ["0755", "no", "y", "N", "1e3", "1_000", "0o7", "0b1", "~", "", " a ", "<<", ".5", "null", "1:30", "a: b", "#", "-"]
  escapes: ["a\tb", "a\rb", "a\r\nb\r\n", "\x85", "a\u2028b\n", "\u2029", "\uFEFF", "\x1b[0m", "\x7f", "é😀", "\uFFFE"]
  tags: [!!str 5, !!int "5", !!float 5, !!binary aGk=, !custom 5]
  keys: {yes: 1, 0755: 2, 1.5: 3, "no": 4, "<<": 5, "": 6, "0o7": 7}
  twice: 1
  twice: 2
  base: &base {a: 1, b: 1}
  other: &other {a: 2, c: 2}
  merged: {b: 0, <<: [*base, *other], c: 3}
  blocks:
  - |
    ---
      indented
    trailing space 
  - |2+
     leading space

  - >-
    folded
    text
  - "\n\nblank lines first\n"
  - "\ta tab first\nand more"
  - 'a long line, which goes on  and on, with two  spaces here and there, well past the eighty columns at which writers fold'
  flow: [
    one, two
  ]
