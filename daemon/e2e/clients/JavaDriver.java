import static java.nio.charset.StandardCharsets.UTF_8;

import com.fasterxml.jackson.databind.ObjectMapper;
import org.apache.kafka.clients.consumer.ConsumerRecord;
import org.apache.kafka.clients.consumer.KafkaConsumer;
import org.apache.kafka.clients.consumer.OffsetAndMetadata;
import org.apache.kafka.clients.producer.KafkaProducer;
import org.apache.kafka.clients.producer.ProducerRecord;
import org.apache.kafka.clients.producer.RecordMetadata;
import org.apache.kafka.common.TopicPartition;
import org.apache.kafka.common.serialization.StringDeserializer;
import org.apache.kafka.common.serialization.StringSerializer;

// Runs jobs with Kafka's Java client. ../matrix_test.go describes jobs and their results.

record Header(String key, String value) {}

record Message(int partition, String key, String value, List<Header> headers, long timestamp) {}

record Transaction(List<Message> messages, boolean commit) {}

record Security(
    String protocol, String authority, String keystore, String mechanism, String user, String password) {}

record Job(
    String action,
    String bootstrap,
    Security security,
    String topic,
    String codec,
    List<Message> messages,
    List<Transaction> transactions,
    String group,
    String protocol,
    int count) {}

void main() throws Exception {
  var json = new ObjectMapper();
  var results = new ArrayList<List<Message>>();
  for (Job job : json.readValue(System.in, Job[].class)) {
    results.add(
        switch (job.action) {
          case "produce" -> produce(job);
          case "transact" -> transact(job);
          case "consume" -> consume(job);
          default -> throw new IllegalArgumentException(job.action);
        });
  }
  json.writeValue(System.out, results);
}

List<Message> produce(Job job) throws Exception {
  try (var producer = newProducer(job, "compression.type", job.codec)) {
    send(producer, job.topic, job.messages);
  }
  return List.of();
}

List<Message> transact(Job job) throws Exception {
  try (var consumer = newConsumer(job);
      var producer = newProducer(job, "transactional.id", job.topic)) {
    producer.initTransactions();
    int number = 0;
    for (Transaction transaction : job.transactions) {
      producer.beginTransaction();
      send(producer, job.topic, transaction.messages);
      var offsets = Map.of(new TopicPartition(job.topic, 0), new OffsetAndMetadata(++number));
      producer.sendOffsetsToTransaction(offsets, consumer.groupMetadata());
      if (transaction.commit) {
        producer.commitTransaction();
      } else {
        producer.abortTransaction();
      }
    }
  }
  return List.of();
}

List<Message> consume(Job job) {
  var messages = new ArrayList<Message>();
  try (var consumer = newConsumer(job)) {
    if (job.group.isEmpty()) {
      consumer.assign(List.of(new TopicPartition(job.topic, 0)));
    } else {
      consumer.subscribe(List.of(job.topic));
    }
    while (messages.size() < job.count) {
      consumer.poll(Duration.ofSeconds(1)).forEach(record -> messages.add(decode(record)));
    }
    if (!job.group.isEmpty()) {
      consumer.commitSync();
    }
  }
  return messages;
}

Map<String, Object> connection(Job job) {
  var settings = new HashMap<String, Object>();
  Security security = job.security;
  settings.put("bootstrap.servers", job.bootstrap);
  if (!security.protocol.isEmpty()) {
    settings.put("security.protocol", security.protocol);
  }
  if (!security.authority.isEmpty()) {
    settings.putAll(Map.of("ssl.truststore.type", "PEM", "ssl.truststore.location", security.authority));
  }
  if (!security.keystore.isEmpty()) {
    settings.putAll(Map.of("ssl.keystore.type", "PEM", "ssl.keystore.location", security.keystore));
  }
  if (!security.mechanism.isEmpty()) {
    String module = security.mechanism.equals("PLAIN") ? "plain.PlainLoginModule" : "scram.ScramLoginModule";
    String login = "org.apache.kafka.common.security.%s required username='%s' password='%s';";
    settings.put("sasl.mechanism", security.mechanism);
    settings.put("sasl.jaas.config", login.formatted(module, security.user, security.password));
  }
  return settings;
}

KafkaProducer<String, String> newProducer(Job job, String setting, String value) {
  var settings = connection(job);
  settings.put(setting, value);
  return new KafkaProducer<>(settings, new StringSerializer(), new StringSerializer());
}

KafkaConsumer<String, String> newConsumer(Job job) {
  var settings = connection(job);
  settings.put("auto.offset.reset", "earliest");
  settings.put("enable.auto.commit", false);
  settings.put("isolation.level", "read_committed");
  settings.put("fetch.max.wait.ms", 100); // closing waits for the last fetch
  if (!job.group.isEmpty()) {
    settings.put("group.id", job.group);
  }
  if (!job.protocol.isEmpty()) {
    settings.put("group.protocol", job.protocol);
  }
  return new KafkaConsumer<>(settings, new StringDeserializer(), new StringDeserializer());
}

void send(KafkaProducer<String, String> producer, String topic, List<Message> messages)
    throws Exception {
  var sent = new ArrayList<Future<RecordMetadata>>();
  for (Message m : messages) {
    var record = new ProducerRecord<>(topic, m.partition, m.timestamp, m.key, m.value);
    for (Header header : m.headers == null ? List.<Header>of() : m.headers) {
      record.headers().add(header.key, header.value == null ? null : header.value.getBytes(UTF_8));
    }
    sent.add(producer.send(record));
  }
  for (var future : sent) {
    future.get();
  }
}

Message decode(ConsumerRecord<String, String> record) {
  var headers = new ArrayList<Header>();
  for (var header : record.headers()) {
    headers.add(new Header(header.key(), header.value() == null ? null : new String(header.value(), UTF_8)));
  }
  return new Message(record.partition(), record.key(), record.value(), headers, record.timestamp());
}
