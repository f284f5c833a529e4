import java.io.File;
import java.io.IOException;
import java.nio.ByteBuffer;
import java.util.*;
import java.util.function.Function;
import org.apache.flink.api.common.serialization.SerializerConfigImpl;
import org.apache.flink.api.common.typeinfo.TypeHint;
import org.apache.flink.api.common.typeinfo.TypeInformation;
import org.apache.flink.api.common.typeinfo.Types;
import org.apache.flink.api.common.typeutils.TypeSerializer;
import org.apache.flink.api.java.functions.KeySelector;
import org.apache.flink.api.java.tuple.*;
import org.apache.flink.core.memory.DataInputDeserializer;
import org.apache.flink.runtime.state.KeyGroupRangeAssignment;
import org.apache.flink.shaded.jackson2.com.fasterxml.jackson.core.JsonGenerator;
import org.apache.flink.shaded.jackson2.com.fasterxml.jackson.databind.JsonNode;
import org.apache.flink.shaded.jackson2.com.fasterxml.jackson.databind.ObjectMapper;
import org.apache.flink.streaming.api.environment.StreamExecutionEnvironment;
import org.apache.flink.streaming.api.transformations.PartitionTransformation;
import org.apache.flink.streaming.runtime.streamrecord.StreamElementSerializer;
import org.apache.flink.streaming.runtime.streamrecord.StreamRecord;
import org.apache.flink.table.data.GenericRowData;
import org.apache.flink.table.data.RowData;
import org.apache.flink.table.runtime.typeutils.RowDataSerializer;
import org.apache.flink.table.types.logical.*;
import org.apache.flink.types.Row;
import org.apache.flink.util.function.FunctionUtils;

/**
 * Reads buffers with Flink's own serializers, without a cluster.
 *
 * <pre>
 * Buffers IN OUT PARALLELISM MAX_PARALLELISM
 * </pre>
 *
 * IN is a JSON list of objects, each with the name of an `edge` and its `buffers` in base64. OUT gets a list with an
 * answer for each: the `records` of each buffer, with the subtask that owns each one's key, or else a `failure`.
 */
public final class Buffers {
    public static class Visit {
        public long id;
        public String user;
        public TypeJobs.Address home;
        public TypeJobs.Tier tier;
        public Double score;
        public int[] codes;
    }

    private record Edge(TypeSerializer<Object> serializer, Function<Object, Object> key) {}

    private static final TypeInformation<?> ADDRESS = Types.POJO(TypeJobs.Address.class);
    private static final TypeInformation<?> HALVES = Types.TUPLE(Types.LONG, Types.LONG);
    private static final TypeInformation<?> BYTES = Types.PRIMITIVE_ARRAY(Types.BYTE);
    private static final TypeInformation<Tuple> SCALARS = Types.TUPLE(Types.LONG, Types.STRING, Types.BOOLEAN,
            Types.BYTE, Types.SHORT, Types.INT, Types.FLOAT, Types.DOUBLE, Types.CHAR, BYTES,
            Types.ENUM(TypeJobs.Tier.class), Types.INSTANT, Types.TUPLE(Types.INT, Types.STRING));
    private static final TypeInformation<Row> ROW = Types.ROW(Types.LONG, Types.STRING, Types.BOOLEAN, Types.INT,
            Types.DOUBLE, BYTES, Types.INSTANT, Types.ROW(Types.STRING, Types.INT), Types.LIST(Types.STRING));
    private static final TypeInformation<Tuple> COLLECTIONS = Types.TUPLE(Types.LONG, Types.LIST(Types.STRING),
            Types.PRIMITIVE_ARRAY(Types.INT), TypeInformation.of(String[].class), TypeInformation.of(Integer[].class),
            Types.OBJECT_ARRAY(ADDRESS), TypeInformation.of(double[][].class), Types.MAP(Types.STRING, Types.LONG),
            Types.MAP(Types.INT, Types.LIST(Types.INT)));
    private static final TypeInformation<Row> FRAME = Types.ROW(Types.LONG, Types.STRING, Types.SHORT, Types.LONG,
            Types.FLOAT, BYTES, Types.INT, Types.LONG, Types.LONG, Types.LONG, Types.LONG, Types.LONG, Types.LONG,
            HALVES, HALVES, Types.OBJECT_ARRAY(Types.STRING), Types.OBJECT_ARRAY(Types.ROW(Types.INT, HALVES)),
            Types.MAP(Types.STRING, Types.LONG), Types.ROW(Types.STRING, Types.INT), Types.STRING);
    private static final LogicalType TEXT = VarCharType.STRING_TYPE;
    private static final LogicalType[] COLUMNS = {new BigIntType(), TEXT, new BooleanType(), new TinyIntType(),
        new SmallIntType(), new IntType(), new FloatType(), new DoubleType(), new VarBinaryType(1000),
        new DecimalType(18, 2), new DecimalType(38, 10), new DateType(), new TimeType(3), new TimestampType(3),
        new TimestampType(6), new LocalZonedTimestampType(6), RowType.of(TEXT, new IntType(), new DecimalType(20, 0))};

    public static void main(String[] args) throws Exception {
        ObjectMapper json = new ObjectMapper().enable(JsonGenerator.Feature.ESCAPE_NON_ASCII);
        List<Object> answers = new ArrayList<>();
        for (JsonNode request : json.readTree(new File(args[0]))) {
            Edge edge = edge(request.get("edge").asText());
            try {
                List<Object> records = new ArrayList<>();
                for (JsonNode buffer : request.get("buffers")) {
                    records.add(read(edge, buffer.binaryValue(), Integer.parseInt(args[2]), Integer.parseInt(args[3])));
                }
                answers.add(Map.of("records", records));
            } catch (Exception failure) {
                answers.add(Map.of("failure", failure.toString()));
            }
        }
        json.writeValue(new File(args[1]), answers);
    }

    private static Edge edge(String name) throws Exception {
        return switch (name) {
            case "string" -> edge(Types.STRING, text -> text);
            case "long" -> edge(Types.LONG, number -> number);
            case "scalars-by-string" -> edge(SCALARS, t -> t.getField(1));
            case "scalars-by-several" -> edge(SCALARS, t -> Tuple3.of(t.getField(11), t.getField(7), t.getField(0)));
            case "row-by-long" -> edge(ROW, r -> r.getField(0));
            case "row-by-several" -> edge(ROW, r -> fields(r, 3, 1, 5, 7));
            case "pojo" -> edge(Types.POJO(Visit.class), visit -> visit.user);
            case "collections" -> edge(COLLECTIONS, t -> t.getField(0));
            case "reflected" -> edge(
                    TypeInformation.of(new TypeHint<Tuple3<Long, List<Integer>, Map<String, Long>>>() {}), t -> t.f0);
            case "sql-by-string" -> sql(1);
            case "sql-by-several" -> sql(9, 0, 13, 8, 1);
            case "frame-by-long" -> edge(FRAME, r -> r.getField(0));
            case "frame-by-counts" -> edge(FRAME, r -> fields(r, 6, 7, 8, 9, 10, 11, 12, 13, 14, 19));
            default -> ofJob(name);
        };
    }

    /** The serializer and the key selector that one of the harness's jobs runs with. */
    @SuppressWarnings("unchecked")
    private static Edge ofJob(String name) throws Exception {
        Jobs jobs = new Jobs(new StreamExecutionEnvironment(), 1, 1);
        jobs.build(name);
        Object partitioner = ((PartitionTransformation<?>) jobs.probed.getTransformation()).getPartitioner();
        KeySelector<Object, Object> key = (KeySelector<Object, Object>) Probe.field(partitioner, "keySelector");
        TypeSerializer<?> serializer = jobs.probed.getType().createSerializer(jobs.env.getConfig().getSerializerConfig());
        return new Edge((TypeSerializer<Object>) serializer, FunctionUtils.uncheckedFunction(key::getKey));
    }

    @SuppressWarnings("unchecked")
    private static <T> Edge edge(TypeInformation<T> type, Function<T, Object> key) {
        return new Edge((TypeSerializer<Object>) type.createSerializer(new SerializerConfigImpl()),
                value -> key.apply((T) value));
    }

    /** Not Row.project, which would make the record's kind a part of the key. */
    private static Row fields(Row row, int... key) {
        return Row.of(Arrays.stream(key).mapToObj(row::getField).toArray());
    }

    /** The key is a binary row of some columns, which Flink writes anew from their values. */
    @SuppressWarnings("unchecked")
    private static Edge sql(int... key) {
        LogicalType[] types = Arrays.stream(key).mapToObj(index -> COLUMNS[index]).toArray(LogicalType[]::new);
        return new Edge((TypeSerializer<Object>) (TypeSerializer<?>) new RowDataSerializer(COLUMNS), row -> {
            Object[] values = Arrays.stream(key).mapToObj(
                    index -> RowData.createFieldGetter(COLUMNS[index], index).getFieldOrNull((RowData) row)).toArray();
            return new RowDataSerializer(types).toBinaryRow(GenericRowData.of(values));
        });
    }

    private static List<Object> read(Edge edge, byte[] bytes, int parallelism, int maxParallelism) throws Exception {
        StreamElementSerializer<Object> elements = new StreamElementSerializer<>(edge.serializer);
        List<Object> lines = new ArrayList<>();
        for (ByteBuffer buffer = ByteBuffer.wrap(bytes); buffer.hasRemaining(); ) {
            int length = buffer.getInt();
            DataInputDeserializer element = new DataInputDeserializer(bytes, buffer.position(), length);
            buffer.position(buffer.position() + length);
            StreamRecord<Object> record = elements.deserialize(element).asRecord();
            if (element.available() != 0) throw new IOException(element.available() + " bytes are left over");

            Object value = record.getValue();
            Map<String, Object> line = new HashMap<>();
            line.put("value", Plain.of(value, edge.serializer));
            line.put("timestamp", record.hasTimestamp() ? record.getTimestamp() : null);
            line.put("row_kind", Plain.kindOf(value).name().toLowerCase(Locale.ROOT));
            line.put("owner", KeyGroupRangeAssignment.assignKeyToParallelOperator(
                    edge.key.apply(value), maxParallelism, parallelism));
            lines.add(line);
        }
        return lines;
    }
}
