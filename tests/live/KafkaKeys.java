import java.nio.ByteBuffer;
import java.util.ArrayList;
import java.util.HexFormat;
import java.util.List;
import java.util.Map;
import java.util.Scanner;
import java.util.concurrent.Future;
import org.apache.kafka.clients.producer.KafkaProducer;
import org.apache.kafka.clients.producer.ProducerRecord;
import org.apache.kafka.clients.producer.RecordMetadata;

/**
 * Sends each key on stdin with Kafka's own producer, and prints the partition in which the broker stored it.
 *
 * <p>The arguments are the broker, the serializer's name and the topics. A key is a number, or else "x" and its
 * bytes or UTF-16 units in hex. Each key goes to each topic in turn.
 */
public class KafkaKeys {
    public static void main(String[] arguments) throws Exception {
        String serializers = "org.apache.kafka.common.serialization.";
        Map<String, Object> settings = Map.of(
                "bootstrap.servers", arguments[0],
                "key.serializer", serializers + arguments[1] + "Serializer",
                "value.serializer", serializers + "StringSerializer",
                // A new partition may refuse its first batch, which a later one must not overtake.
                "max.in.flight.requests.per.connection", 1);
        List<Future<RecordMetadata>> sent = new ArrayList<>();
        try (var producer = new KafkaProducer<Object, String>(settings); var keys = new Scanner(System.in)) {
            while (keys.hasNext()) {
                Object key = parse(arguments[1], keys.next());
                for (int topic = 2; topic < arguments.length; topic++) {
                    sent.add(producer.send(new ProducerRecord<>(arguments[topic], key, "")));
                }
            }
        }
        for (Future<RecordMetadata> record : sent) {
            System.out.println(record.get().partition());
        }
    }

    private static Object parse(String serializer, String text) {
        return switch (serializer) {
            case "Short" -> Short.valueOf(text);
            case "Integer" -> Integer.valueOf(text);
            case "Long" -> Long.valueOf(text);
            case "ByteArray" -> HexFormat.of().parseHex(text.substring(1));
            // No charset, which would replace a lone surrogate before the serializer sees it.
            default -> ByteBuffer.wrap(HexFormat.of().parseHex(text.substring(1))).asCharBuffer().toString();
        };
    }
}
