import org.apache.kafka.common.serialization.Serdes;
import org.apache.kafka.streams.KafkaStreams;
import org.apache.kafka.streams.StreamsBuilder;
import org.apache.kafka.streams.errors.StreamsUncaughtExceptionHandler.StreamThreadExceptionResponse;
import org.apache.kafka.streams.kstream.Materialized;
import org.apache.kafka.streams.state.Stores;

/**
 * Counts the words of the topic "lines" into the topic "counts", exactly once, until it is killed.
 * Its arguments are the bootstrap servers and a directory for its state.
 */
void main(String[] args) {
  var settings = new Properties();
  settings.put("bootstrap.servers", args[0]);
  settings.put("state.dir", args[1]);
  settings.put("application.id", "word-count");
  settings.put("processing.guarantee", "exactly_once_v2");
  settings.put("default.key.serde", Serdes.StringSerde.class);
  settings.put("default.value.serde", Serdes.StringSerde.class);
  // Every update reaches the output, so that a word counted twice cannot hide.
  settings.put("statestore.cache.max.bytes", 0);
  // A restarted worker takes its own place, without waiting out a session.
  settings.put("group.instance.id", "worker");

  var builder = new StreamsBuilder();
  builder
      .<String, String>stream("lines")
      .flatMapValues(line -> List.of(line.split(" ")))
      .groupBy((key, word) -> word)
      .count(Materialized.<String, Long>as(Stores.persistentKeyValueStore("counts")))
      .toStream()
      .mapValues(count -> count.toString())
      .to("counts");

  var streams = new KafkaStreams(builder.build(), settings);
  streams.setUncaughtExceptionHandler(error -> StreamThreadExceptionResponse.SHUTDOWN_CLIENT);
  streams.start();
}
