- id: opwright-codegen
  name: opwright codegen
  description: Regenerate wrappers, records and docs from the schema. The commit stops if a file changed.
  entry: opwright codegen
  language: python
  pass_filenames: false
  always_run: true
- id: opwright-codegen-check
  name: opwright codegen --check
  description: Stop the commit if generated files differ from the schema. Nothing is written.
  entry: opwright codegen --check
  language: python
  pass_filenames: false
  always_run: true
