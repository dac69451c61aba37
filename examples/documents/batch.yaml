name: batch
inputs:
  count: {type: integer, minimum: 0, default: 300}
steps:
  documents:
    tool: list_documents
    args:
      count: ${inputs.count}
  words:
    tool: count_words
    for_each: ${steps.documents}
    tolerate: 2%
    args:
      document: ${item}
  summary:
    tool: summarise
    args:
      words: ${steps.words}
      errors: ${errors.words}
output: ${steps.summary}
