import org.apache.kafka.clients.consumer.KafkaConsumer;
import org.apache.kafka.clients.producer.KafkaProducer;
import org.apache.kafka.clients.producer.ProducerRecord;
import org.apache.kafka.common.serialization.ByteArrayDeserializer;
import org.apache.kafka.common.serialization.ByteArraySerializer;

/**
 * Copies each partition of one topic to another, exactly once, until it is killed. It handles no
 * error, so the first one ends it. Its arguments are the brokers and the two topics.
 */
void main(String[] args) throws Exception {
  String patienceMs = "600000";
  var reading = new HashMap<String, Object>(Map.of("bootstrap.servers", args[0], "group.id", "copier"));
  reading.put("auto.offset.reset", "earliest");
  reading.put("enable.auto.commit", false);
  reading.put("max.poll.records", 5000);
  reading.put("session.timeout.ms", patienceMs);
  var writing = new HashMap<String, Object>(Map.of("bootstrap.servers", args[0], "transactional.id", "copier"));
  for (String limit : List.of("transaction.timeout.ms", "delivery.timeout.ms", "max.block.ms")) {
    writing.put(limit, patienceMs);
  }
  try (var consumer = new KafkaConsumer<>(reading, new ByteArrayDeserializer(), new ByteArrayDeserializer());
      var producer = new KafkaProducer<>(writing, new ByteArraySerializer(), new ByteArraySerializer())) {
    producer.initTransactions();
    consumer.subscribe(List.of(args[1]));
    while (true) {
      var records = consumer.poll(Duration.ofSeconds(1));
      if (records.isEmpty()) {
        continue;
      }
      producer.beginTransaction();
      for (var record : records) {
        producer.send(new ProducerRecord<>(args[2], record.partition(), record.key(), record.value()));
      }
      producer.sendOffsetsToTransaction(records.nextOffsets(), consumer.groupMetadata());
      producer.commitTransaction();
      Thread.sleep(200); // leaves the processor to the brokers
    }
  }
}
