CREATE TABLE bid (
  auction BIGINT, bidder BIGINT, price DECIMAL(10, 2), channel STRING, ts TIMESTAMP(3), WATERMARK FOR ts AS ts
) WITH ('connector' = 'datagen');
CREATE TABLE old_bid (
  lot BIGINT, buyer BIGINT, cost DECIMAL(10, 2), medium STRING, ts TIMESTAMP(3), WATERMARK FOR ts AS ts
) WITH ('connector' = 'datagen');
CREATE TABLE auction (
  item STRING, id BIGINT, seller BIGINT, opened TIMESTAMP(3), WATERMARK FOR opened AS opened
) WITH ('connector' = 'datagen');
CREATE TABLE counts (k BIGINT, n BIGINT) WITH ('connector' = 'blackhole');
CREATE TABLE more_counts (k BIGINT, n BIGINT) WITH ('connector' = 'blackhole');
CREATE TABLE by_count (k BIGINT, n BIGINT, PRIMARY KEY (n) NOT ENFORCED) WITH ('connector' = 'blackhole');
