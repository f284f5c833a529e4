package org.apache.flink.runtime.checkpoint.channel;

import java.util.Arrays;
import java.util.Map;
import org.apache.flink.api.common.serialization.SerializerConfigImpl;
import org.apache.flink.api.common.typeinfo.TypeInformation;
import org.apache.flink.api.common.typeinfo.Types;
import org.apache.flink.api.common.typeutils.TypeSerializer;
import org.apache.flink.api.java.functions.KeySelector;
import org.apache.flink.api.java.tuple.Tuple;
import org.apache.flink.formats.avro.typeutils.AvroSerializer;
import org.apache.flink.table.data.RowData;
import org.apache.flink.table.data.binary.BinaryRowData;
import org.apache.flink.table.data.writer.BinaryRowWriter;
import org.apache.flink.table.runtime.typeutils.RowDataSerializer;
import org.apache.flink.table.types.logical.BigIntType;
import org.apache.flink.table.types.logical.BooleanType;
import org.apache.flink.table.types.logical.DoubleType;
import org.apache.flink.table.types.logical.IntType;
import org.apache.flink.table.types.logical.VarCharType;
import org.apache.flink.types.Row;

/** The serializer and the key selector that a job would have for a shape of record. */
public record Edge<T>(TypeSerializer<T> type, KeySelector<T, Object> key) {
    private static final Map<String, TypeInformation<?>> TUPLE_FIELDS = Map.of(
            "long", Types.LONG, "string", Types.STRING, "double", Types.DOUBLE,
            "bytes", Types.PRIMITIVE_ARRAY(Types.BYTE));

    public static class Event {
        public long id;
        public String user;
        public String url;
        public double amount;
        public int quantity;
        public long time;
        public String country;
        public boolean paid;
    }

    /**
     * The shape is pojo, row, sql or avro for the eight fields of {@link Event}, or a tuple's fields, like
     * long,string,double. The key is the second field.
     */
    static Edge<?> of(String shape) {
        return switch (shape) {
            case "pojo" -> of(Types.POJO(Event.class), event -> event.user);
            case "row" -> of(
                    Types.ROW(Types.LONG, Types.STRING, Types.STRING, Types.DOUBLE, Types.INT, Types.LONG, Types.STRING,
                            Types.BOOLEAN),
                    (Row row) -> row.getField(1));
            case "sql" -> sql();
            case "avro" -> new Edge<>(new AvroSerializer<>(AvroEvent.class), event -> event.user.toString());
            default -> of(
                    Types.TUPLE(Arrays.stream(shape.split(",")).map(TUPLE_FIELDS::get).toArray(TypeInformation[]::new)),
                    (Tuple tuple) -> tuple.getField(1));
        };
    }

    private static <T> Edge<T> of(TypeInformation<T> type, KeySelector<T, Object> key) {
        return new Edge<>(type.createSerializer(new SerializerConfigImpl()), key);
    }

    private static Edge<RowData> sql() {
        VarCharType string = VarCharType.STRING_TYPE;
        RowDataSerializer type = new RowDataSerializer(
                new BigIntType(), string, string, new DoubleType(), new IntType(), new BigIntType(), string,
                new BooleanType());
        // What the planner's generated projection and its key selector do.
        BinaryRowData projected = new BinaryRowData(1);
        BinaryRowWriter writer = new BinaryRowWriter(projected);
        return new Edge<>(type, row -> {
            writer.reset();
            writer.writeString(0, row.getString(1));
            writer.complete();
            return projected.copy();
        });
    }
}
