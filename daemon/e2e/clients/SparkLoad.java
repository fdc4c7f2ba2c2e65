import org.apache.spark.sql.SparkSession;

/**
 * Loads the committed records of a topic into CSV files, with a row of partition, offset, value and
 * Spark task for each. Its arguments are the bootstrap servers, the topic, the least number of
 * tasks and the output directory.
 */
void main(String[] args) {
  var spark =
      SparkSession.builder()
          .master("local[4]")
          .config("spark.driver.host", "127.0.0.1")
          .config("spark.ui.enabled", false)
          .getOrCreate();
  spark
      .read()
      .format("kafka")
      .option("kafka.bootstrap.servers", args[0])
      .option("kafka.isolation.level", "read_committed")
      .option("subscribe", args[1])
      .option("minPartitions", args[2])
      .load()
      .selectExpr("partition", "offset", "cast(value as string)", "spark_partition_id()")
      .write()
      .csv(args[3]);
  spark.stop();
}
