-- Spark SQL, after: CREATE TEMPORARY VIEW slates AS SELECT * FROM delta.`<lake>/published/slates`
-- Parameters: :user, :query (its key), :market (or null), :results (the engine's ids) and :pinned (ids, or null).
-- From Spark 4.1, Delta's parser binds them only with spark.sql.legacy.parameterSubstitution.constantsOnly=true.
WITH slate AS (
  SELECT array_except(coalesce(max_by(doc_ids, user_id IS NOT NULL), array()), coalesce(:pinned, array())) AS docs
  FROM slates
  WHERE query = :query AND market <=> :market AND (user_id = :user OR user_id IS NULL)
)
SELECT transform(:results, (doc, place) -> CASE
  WHEN array_contains(docs, doc)
  THEN array_intersect(docs, :results)[size(array_intersect(slice(:results, 1, place), docs))]
  ELSE doc END) AS doc_ids
FROM slate
