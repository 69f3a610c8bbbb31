-- Spark SQL, after: CREATE TEMPORARY VIEW boosts AS SELECT * FROM delta.`<lake>/published/boosts`
-- For a search with no slate. It gives one, to apply as any other. The parameters are those of apply_slate.sql.
WITH results AS (
  SELECT posexplode(:results) AS (place, doc_id)
), summed AS (
  SELECT doc_id, sum(boost) AS boost
  FROM boosts
  WHERE market <=> :market
    AND (user_id IS NULL OR user_id = :user)
    AND (word IS NULL OR array_contains(split(:query, ' '), word))
  GROUP BY doc_id
)
SELECT doc_id
FROM results LEFT JOIN summed USING (doc_id)
ORDER BY coalesce(boost, 0) - ln(place + 1) DESC, place
